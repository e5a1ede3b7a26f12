"""A shop's made-up records, which the examples' tools look up."""

import zlib
from dataclasses import dataclass


@dataclass
class Customer:
    customer_id: str
    email: str


@dataclass
class Order:
    order_id: str
    tracking_number: str


def _code(text: str) -> str:
    return f"{zlib.crc32(text.encode()):010}"


def customer(email: str) -> Customer:
    return Customer(f"cus_{_code(email)}", email)


def order_ids(customer_id: str) -> list[str]:
    return [f"ORD-{_code(f'{customer_id} {number}')}" for number in range(3)]


def order(order_id: str) -> Order:
    return Order(order_id, f"1Z{_code(order_id)}")


def whereabouts(tracking_number: str) -> str:
    return f"Parcel {tracking_number} is at depot-{_code(tracking_number)}."
