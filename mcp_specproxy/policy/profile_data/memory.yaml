server: memory-server
checked: "@modelcontextprotocol/server-memory 2026.8.31"
domain: memory
stateless: true
tools:
  # Without the variable, the file lies inside the installed package, and only the TTL bounds outside edits.
  read_graph: &read {mode: full, ttl: 15s, witness: {kind: file, path: "${MEMORY_FILE_PATH:-}"}}
  search_nodes: *read
  open_nodes: {<<: *read, keys: {names: {unordered: {duplicates: drop}}}}
  create_entities: never
  create_relations: never
  add_observations: never
  delete_entities: never
  delete_observations: never
  delete_relations: never
rules:
  - after: search_nodes
    call: open_nodes
    each: result.entities[].name
    take: {names: "[item]"}
    limit: 2
    probability: 0.3
fingerprints:
  read_graph: [a93547ea9d45]
  search_nodes: [cc5c6857d3f6]
  open_nodes: [bb753d401842]
  create_entities: [ea3485cc1b16]
  create_relations: [903dd276a6a2]
  add_observations: [4e971ba77f31]
  delete_entities: [021511b5b62e]
  delete_observations: [9070dc10a77b]
  delete_relations: [e4fa146df7bf]
