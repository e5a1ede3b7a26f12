"""`specproxy serve`: a request enters by `front`, and reaches a server through `merged` or `upstreams`."""
