# yaml-language-server: $schema=./config.schema.json
#
# specproxy needs no config. Copy the parts that you want; docs/reference/config.md says where the file goes.

defaults:                         # for every server, unless it says otherwise
  ttl: 30s                        # how long a finished guess may be served
  eagerness: balanced             # cautious | balanced | eager
  trust_annotations: true         # readOnlyHint lets a tool run ahead, after probation

budget:                           # for speculation on all servers together, over all proxies
  calls_per_minute: 600
  money_per_day: 2

servers:
  shop:                           # specproxy wrap --name shop
    command: shop-server          # or give it after `--`
    args: [--stdio]
    env: {SHOP_REGION: "${SHOP_REGION:-eu}"}
    domain: shop                  # writes in other named domains are no barrier here
    budget: {concurrent: 2}
    aliases:                      # other names that the server takes, by kind and then by id
      city: {New York City: [NYC, Big Apple]}
    tools:
      get_item: {mode: full, ttl: 10s}
      "list_*": full
      get_cart: {}                # may run ahead although Claude Code would ask first
      search:
        mode: full
        price: 0.002              # money per call
        keys: {query: [whitespace, case]}             # spellings that the server treats alike
      find_stores:                # NYC, nyc and New York City are one call
        {mode: full, keys: {city: [case, {entity: city}]}}
      search_help:                # lossy: a guess with a similar text may answer the call
        {mode: full, keys: {query: {fuzzy: {by: spelling, threshold: 0.9}}}}
      get_order: {mode: full, probation: 2, volatile: request_id}
      next_event: never           # read-only by its annotation, but a guess would consume the event
      get_time: {mode: never, read_only: true}        # not run ahead, and no barrier either
      add_review: {invalidates: {tool: get_item, same: item_id}}   # a write that bears on nothing else
      place_order: {mode: dry_run, dry_run: {validate_only: true}}
      export: {mode: warmup, warmup: {tool: list_reports}}
      request:                    # a call that meets no condition is `never`
        - {when: {method: GET, url: {host: "*.example.com"}}, mode: full}
    rules:                        # guesses by hand, beside the learned ones
      - after: search
        call: get_item
        each: result.items        # JMESPath
        take: {id: item.id}
        limit: 2

  wiki:
    url: https://mcp.example.com/mcp
    headers: {Authorization: "Bearer ${WIKI_TOKEN}"}  # an unset variable stops only this server
    domain: wiki

  tests:
    command: test-runner-server
    workspace: ~/project          # a relative path counts from this file
    tools:
      run_tests: {mode: sandbox, serve_errors: true}  # a red run is a result too
    sandbox:
      backend: auto               # the first of bubblewrap, landlock and seatbelt that works
      ignore: [.pytest_cache/, __pycache__/]

exec:                             # what `specproxy exec -- COMMAND` may find already running
  commands: ["pytest *", "npm test"]

statistics:
  keep: 30d
  arguments: true                 # keep arguments' values, and not only their digests

# Spans for Jaeger; see docs/guides/jaeger.md.
# telemetry: {OTEL_EXPORTER_OTLP_ENDPOINT: "http://127.0.0.1:4318", OTEL_METRICS_EXPORTER: none}

# A model as a second predictor. It is shown parts of the session: read docs/guides/model.md first.
# speculator: anthropic/claude-haiku-5-5   # or openai/NAME, or ollama/qwen3:4b-instruct

# hints: {forecast: true}       # for inference engines; see docs/reference/formats.md

# For `specproxy serve`; see docs/guides/agent-services.md.
# store: postgresql://specproxy@db.example.com/specproxy
# tenants:
#   team-a: {token: "${TEAM_A_TOKEN}", servers: [shop, wiki]}
