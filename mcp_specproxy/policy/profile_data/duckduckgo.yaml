# Not stateless: a long URL in a result becomes a `ref://` token that only that process knows.
server: ddg-search
checked: duckduckgo-mcp-server 0.7.0
tools:
  # Errors, and being taken for a bot, come back without `isError`.
  # Past a limit, the server makes a call wait for up to a minute.
  search:
    mode: full
    ttl: 2m
    failure: An error occurred|No results were found
    rate_limit: {calls: 30, set_by: [--search-rpm, DDG_SEARCH_RPM]}
  fetch_content:
    mode: full
    ttl: 30s
    failure: "Error: "
    rate_limit:
      - {calls: 20, set_by: [--fetch-rpm, DDG_FETCH_RPM]}
      - {calls: 0, set_by: [--fetch-host-rpm, DDG_FETCH_HOST_RPM], group: one host}
  expand_link: {mode: never, read_only: true}
rules:
  - after: search
    call: fetch_content
    each: "matches(text, '(?m)^   URL: (http\\S+)$')"
    take: {url: item}
    limit: 2
    probability: 0.4
fingerprints:
  search: [3dc22adcd09c]
  fetch_content: [3ee13be92057]
  expand_link: [2032abd16c1b]
