"""A Django application with a tenant for each thread and a transaction for each request.

    python -m tests.library.django_shop FOLDER direct|library plain|any_thread|async

It prints its answers, its database, and how often a tool ran ahead.
"""

import asyncio
import json
import sys
import threading
import time
from contextlib import nullcontext
from pathlib import Path

import django
from asgiref.sync import async_to_sync, sync_to_async
from django.conf import settings
from django.db import connection, models, transaction

from mcp_specproxy import SpecProxy

folder, mode, form = sys.argv[1:]
settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": Path(folder, "shop.db")}}
)
django.setup()
request, runs = threading.local(), []
proxy = SpecProxy(
    state_dir=Path(folder, "state"), config={"defaults": {"min_duration": 0, "sees_agent": True}}
)


def tool(**options):
    return proxy.tool(**options) if mode == "library" else lambda function: function


class OfTenant(models.Manager):
    def get_queryset(self):
        rows = super().get_queryset()
        return rows.filter(tenant=request.tenant) if hasattr(request, "tenant") else rows


class Order(models.Model):
    number = models.CharField(max_length=20)
    tenant = models.CharField(max_length=20)
    status = models.CharField(max_length=20, default="open")
    objects = OfTenant()

    class Meta:
        app_label = "shop"


def rows_of(number):
    runs.append(number)
    return list(Order.objects.filter(number=number).values_list("tenant", "status"))


def get_order(number: str) -> list:
    return rows_of(number)


async def get_order_async(number: str) -> list:
    return await sync_to_async(rows_of)(number)


@tool()
def cancel_all() -> int:
    return Order.objects.update(status="cancelled")


function = get_order_async if form == "async" else get_order
read = tool(read_only=True, name="get_order", **{"any_thread": True} if form == "any_thread" else {})(
    function
)


def think(conversation, number):
    if conversation:
        conversation.expect("get_order", {"number": number})


async def read_async(conversation, number):
    await read("ORD-0")
    think(conversation, number)
    await asyncio.sleep(0.05)
    return await read(number)


def handle(tenant, number):
    request.tenant = tenant
    with (
        transaction.atomic(),
        proxy.conversation(user=tenant) if mode == "library" else nullcontext() as conversation,
    ):
        cancel_all()
        if form == "async":
            return async_to_sync(read_async)(conversation, number)
        think(conversation, number)
        time.sleep(0.05)
        return read(number)


with connection.schema_editor() as editor:
    editor.create_model(Order)
Order.objects.bulk_create(Order(number=f"ORD-{n}", tenant=f"tenant-{n // 2}") for n in range(12))
with proxy if mode == "library" else nullcontext():
    # Every other customer asks for another tenant's order.
    answers = [handle(f"tenant-{n}", f"ORD-{(2 * n + 1 + 2 * (n % 2)) % 12}") for n in range(5)]
print(json.dumps({"answers": answers, "database": list(connection.connection.iterdump()), "runs": len(runs)}))
