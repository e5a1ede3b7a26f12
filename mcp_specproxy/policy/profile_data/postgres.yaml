server: postgres-mcp
checked: postgres-mcp 0.3.0
domain: postgres
# Any error makes it rebuild its pool of connections, and calls that overlap then close each other's pool.
separate_instance: true
# Settings and temporary tables stay on the connection that made them.
stop_after: >-
  (?isx) (.*?;)?? (\s | --[^\n]*+ | /\*.*?\*/)*+
  (SET\b(?!\s+(LOCAL|TRANSACTION|CONSTRAINTS)\b) | (PREPARE|DECLARE|LOAD|DO|CALL)\b | ALTER\s+(ROLE|USER|DATABASE|SYSTEM)\b)
  | .*? \b((CREATE|REPLACE|INTO|LOCAL|GLOBAL)\s+TEMP(ORARY)? | pg_temp | set_config)\b
tools:
  # Errors come back without `isError`.
  list_schemas: &read {mode: full, ttl: 30s, failure: "Error: "}
  # The schemas declare this default too, but a transcript has no schemas.
  list_objects: &typed {<<: *read, keys: {object_type: {absent: table}}}
  get_object_details: *typed
  analyze_db_health: {mode: never, read_only: true}
  get_top_queries: {mode: never, read_only: true}
  # No mode: SQL runs ahead only where the user's config says so.
  execute_sql:
    - keys: {sql: {sql: postgres}}
      failure: "Error: "
    # In restricted mode, the server has its own read-only transaction and time limit, and refuses SET.
    - fingerprint: 36360dbd348c
      prefix: {sql: "SET TRANSACTION READ ONLY; SET LOCAL statement_timeout = '5s';\n"}
rules:
  # Results are Python's `repr` of a list.
  - after: list_schemas
    call: list_objects
    each: matches(text, '.schema_name.. .([^\x27]+)., [^}]*User Schema')
    take: {schema_name: item}
    arguments: {object_type: table}
    probability: 0.75
    decay: 0.8
  # A listing has no columns, and no query can be written without them. Of many tables, few matter.
  - &tables
    after: list_objects
    call: get_object_details
    each: matches(text, '.name.. .([^\x27]+)., .type.. .BASE TABLE') | !(@[8]) && @
    take: {schema_name: arguments.schema_name, object_name: item}
    arguments: {object_type: table}
    limit: 8
    probability: 0.6
    decay: 0.95
  - <<: *tables
    each: matches(text, '.name.. .([^\x27]+)., .type.. .BASE TABLE') | @[8] && @
    limit: 6
    probability: 0.35
  - <<: *tables
    each: matches(text, '.name.. .([^\x27]+)., .type.. .VIEW')
    arguments: {object_type: view}
    limit: 2
    probability: 0.2
fingerprints:
  list_schemas: [9f9271757b14]
  list_objects: [05ca657240ea]
  get_object_details: [b31117d00d48]
  analyze_db_health: [9fac9aac2018]
  get_top_queries: [04d022f03fbb]
  execute_sql: [36360dbd348c, 55791adf0eaa]
