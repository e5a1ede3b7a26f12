# Not stateless: `SET` and temporary tables live on its connections.
server: example-servers/postgres
checked: "@modelcontextprotocol/server-postgres 0.6.2"
domain: postgres
tools:
  # No mode: the server opens a read-only transaction, but a second statement can end it.
  query: {keys: {sql: {sql: postgres}}}
fingerprints:
  query: [fc31d8c8d812]
