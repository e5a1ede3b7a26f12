server: Notion API
checked: "@notionhq/notion-mcp-server 2.5.2"
domain: notion
stateless: true
# The API allows three requests a second on average.
rate_limit: {calls: 180, group: api}
tools:
  API-get-self: &read
    mode: full
    ttl: 30s
    volatile: request_id
    # The API's errors come back without `isError`.
    failure: '\{"status":("error"|\d+)'
  API-get-users: *read
  API-post-search: *read
  API-get-user: {<<: *read, keys: {user_id: uuid}}
  API-retrieve-a-block: &block {<<: *read, keys: {block_id: uuid}}
  API-get-block-children: *block
  API-retrieve-a-comment: *block
  API-retrieve-a-page: &page {<<: *read, keys: {page_id: uuid}}
  API-retrieve-a-page-property: *page
  API-retrieve-page-markdown: *page
  API-retrieve-a-database: {<<: *read, keys: {database_id: uuid}}
  API-retrieve-a-data-source: &data_source {<<: *read, keys: {data_source_id: uuid}}
  API-query-data-source: *data_source
  API-list-data-source-templates: *data_source
rules:
  - after: API-post-search
    call: API-get-block-children
    each: result.results[?object == 'page'].id
    take: {block_id: item}
    limit: 1
    probability: 0.4
  - after: API-retrieve-a-page
    call: API-get-block-children
    take: {block_id: arguments.page_id}
    probability: 0.4
  - after: API-retrieve-a-database
    call: API-query-data-source
    each: result.data_sources[].id
    take: {data_source_id: item}
    limit: 1
    probability: 0.4
fingerprints:
  API-get-self: [3ae77372556d]
  API-get-users: [6bf2597ea791]
  API-post-search: [394a7ab29533]
  API-get-user: [0f7317594cc7]
  API-retrieve-a-block: [d457306afff0]
  API-get-block-children: [4bfe59466420]
  API-retrieve-a-comment: [d54d4a189dc3]
  API-retrieve-a-page: [260f835fa377]
  API-retrieve-a-page-property: [9220a89943a7]
  API-retrieve-page-markdown: [b36656ee5bc7]
  API-retrieve-a-database: [82620233293e]
  API-retrieve-a-data-source: [d9fc8909050a]
  API-query-data-source: [37089e6c01b4]
  API-list-data-source-templates: [7a5d8c3ce8ab]
