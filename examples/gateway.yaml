# The config of the `gateway` profile in docker-compose.yml. Replace the server with your own.
servers:
  docs:
    url: https://mcp.example.com/mcp
    domain: docs
tenants:
  team: {token: "${TEAM_TOKEN}"}
store: ${STORE_URL}
