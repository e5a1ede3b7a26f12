"""`specproxy demo`: one scripted agent, run with and without the proxy."""
