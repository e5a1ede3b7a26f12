server: Context7
checked: "@upstash/context7-mcp 4.7.1"
domain: context7
stateless: true
tools:
  resolve-library-id: {mode: full, ttl: 5m}
  query-docs: {mode: full, ttl: 5m}
rules:
  - after: resolve-library-id
    call: query-docs
    each: "matches(text, 'Context7-compatible library ID: (\\S+)')"
    take: {libraryId: item, query: arguments.query}
    limit: 1
    probability: 0.3
fingerprints:
  resolve-library-id: [362e013cfce7]
  query-docs: [e0319df3a5c1]
