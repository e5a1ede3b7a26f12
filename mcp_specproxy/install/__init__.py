"""Editing a client's config so that its servers run behind the proxy, and undoing that."""
