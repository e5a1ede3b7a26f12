server: tavily-mcp
checked: tavily-mcp 0.2.22
stateless: true
# The limit on a development key.
rate_limit: {calls: 100, group: api}
tools:
  # A credit costs $0.008, pay as you go. A search takes one, and so do five extracted pages; `advanced`, two.
  tavily_search:
    - {when: {search_depth: advanced}, price: 0.016}
    - mode: full
      ttl: 2m
      price: 0.008
      keys: {include_domains: unordered, exclude_domains: unordered}
      # Some of the API's errors come back without `isError`, as plain prose.
      failure: &no_results "(?!Answer: |Detailed Results:)"
  tavily_extract:
    - {when: {extract_depth: advanced}, price: 0.016}
    - {mode: full, ttl: 30s, price: 0.008, failure: *no_results}
  # Each of these is a long job that costs many credits.
  tavily_crawl: &job {mode: never, read_only: true}
  tavily_map: *job
  tavily_research: *job
rules:
  # A search has an excerpt of each page already, and an extraction often names several.
  - after: tavily_search
    call: tavily_extract
    each: "!(arguments.include_raw_content) && matches(text, '(?m)^URL: (http\\S+)$')"
    take: {urls: "[item]"}
    limit: 2
    probability: 0.2
    decay: 0.5
fingerprints:
  tavily_search: [535665e99900]
  tavily_extract: [0fcf005c5db5]
  tavily_crawl: [f1ebf4b85ef2]
  tavily_map: [56cc9848582b]
  tavily_research: [ba449f2a5c6f]
