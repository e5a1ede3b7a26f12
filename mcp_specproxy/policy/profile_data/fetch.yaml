server: mcp-fetch
checked: mcp-server-fetch 2026.10.24
stateless: true
# It converts HTML on its event loop, which takes seconds for a large page.
blocking: true
tools:
  # The result repeats the URL with its host, port and dots normalised, but its escapes as they were.
  fetch: {mode: full, ttl: 30s, keys: {url: {url: {escapes: keep}}}}
rules:
  - after: fetch
    call: fetch
    each: matches(text, 'start_index of (\d+) to get more content\.</error>$')
    take:
      url: arguments.url
      start_index: to_number(item)
      max_length: arguments.max_length || `5000`
      raw: arguments.raw || `false`
    probability: 0.5
  # Another server's search, best result first. URLs that are labelled as a result's own are preferred to
  # those in its text. Notion's and an API's addresses need a login, which this server lacks.
  - after: "*/*search"
    call: fetch
    each: >-
      result.object != 'list' && (
      matches(text, '(?im)(?:^[ \t]*(?:url|link): *|"(?:url|link|href)": *")(https?://(?!api\.|(?:\w+\.)?notion\.)[^\s"<>\\]++)(?!\\)')
      || matches(text, 'https?://(?!api\.|(?:\w+\.)?notion\.)[^\s"<>()\[\]\\]*[\w/=]'))
    take: {url: item}
    limit: 4
    probability: 0.65
    decay: 0.65
  # A name such as `search_messages` may be a search of private texts, so only labelled URLs count.
  - after: "*/*search?*"
    call: fetch
    each: >-
      matches(text, '(?im)(?:^[ \t]*(?:url|link): *|"(?:url|link|href)": *")(https?://(?!api\.|(?:\w+\.)?notion\.)[^\s"<>\\]++)(?!\\)')
    take: {url: item}
    probability: 0.5
    decay: 0.65
fingerprints:
  fetch: [3f48b232897c]
