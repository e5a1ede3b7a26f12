# Not stateless: a long URL in a result becomes a `ref://` token that only that process knows.
server: ddg-search
checked: duckduckgo-mcp-server 0.7.0
# It parses pages on its event loop, and each process has its own cache and rate limiters.
blocking: true
tools:
  # Errors, and being taken for a bot, come back without `isError`.
  # Past a limit, the server makes a call wait for up to a minute.
  search:
    mode: full
    ttl: 2m
    failure: An error occurred|No results were found
    # The client's own instance could not resolve such a token.
    discard: '(?s).*?\n   URL: ref://'
    rate_limit: {calls: 30, set_by: [--search-rpm, DDG_SEARCH_RPM]}
  # A page is cached for 300 s, and the answer says whether it was. Wherever a guess ran, a later call would
  # get another copy than it does without us. The rest is for a config that gives it a mode all the same.
  fetch_content:
    mode: never
    read_only: true
    ttl: 30s
    discard: '(?s).*\| cache=hit[^\n]*\]$'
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
    probability: 0.6
    decay: 0.65
fingerprints:
  search: [3dc22adcd09c]
  fetch_content: [3ee13be92057]
  expand_link: [2032abd16c1b]
