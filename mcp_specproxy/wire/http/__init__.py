"""A server behind a URL: Streamable HTTP in both protocol eras, the older HTTP+SSE, and OAuth."""
