server: Notion API
# Not 2.0.0 to 2.2.1: their schemas declare a default `Notion-Version` that is not sent when it is left out.
checked: "@notionhq/notion-mcp-server 1.8.0 to 1.9.1, and 2.4.0 to 2.5.2"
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
  # The schemas declare this default too, but a transcript has no schemas.
  API-post-search: {<<: *read, keys: &paged {page_size: {absent: 100}}}
  API-get-user: {<<: *read, keys: {user_id: uuid}}
  API-retrieve-a-block: &block {<<: *read, keys: {block_id: uuid}}
  API-get-block-children: {<<: *read, keys: {<<: *paged, block_id: uuid}}
  API-retrieve-a-comment: *block
  API-retrieve-a-page: &page {<<: *read, keys: {page_id: uuid}}
  API-retrieve-a-page-property: *page
  API-retrieve-page-markdown: *page
  API-retrieve-a-database: {<<: *read, keys: {database_id: uuid}}
  # Only in 1.x. From 2.0 on, a database's rows belong to its data sources.
  API-post-database-query: {<<: *read, keys: {<<: *paged, database_id: uuid}}
  API-retrieve-a-data-source: &data_source {<<: *read, keys: {data_source_id: uuid}}
  API-query-data-source: {<<: *read, keys: {<<: *paged, data_source_id: uuid}}
  API-list-data-source-templates: *data_source
rules:
  # A search gives a page's properties, but not its content. A database's row seldom has any.
  - after: API-post-search
    call: API-get-block-children
    each: &pages_found result.results[?object == 'page' && !(parent.database_id)].id
    take: &block_id {block_id: item}
    limit: 2
    probability: 0.6
    decay: 0.35
  - {after: API-post-search, call: API-retrieve-a-page, each: *pages_found, take: &page_id {page_id: item}, limit: 1, probability: 0.2}
  - {after: API-post-search, call: API-retrieve-page-markdown, each: *pages_found, take: *page_id, limit: 1, probability: 0.3}
  - after: API-post-search
    call: API-post-database-query
    each: &databases_found result.results[?object == 'database'].id
    take: &database_id {database_id: item}
    limit: 2
    probability: 0.35
    decay: 0.5
  - after: API-post-search
    call: API-retrieve-a-database
    each: *databases_found
    take: *database_id
    limit: 2
    probability: 0.3
    decay: 0.5
  - after: API-post-search
    call: API-query-data-source
    each: &sources_found result.results[?object == 'data_source'].id
    take: &source_id {data_source_id: item}
    limit: 2
    probability: 0.35
    decay: 0.5
  - {after: API-post-search, call: API-retrieve-a-data-source, each: *sources_found, take: *source_id, limit: 1, probability: 0.3}

  # A listing is one level deep. These blocks show nothing until their children are read.
  - after: API-get-block-children
    call: API-get-block-children
    each: >-
      result.results[?has_children && contains(['column_list', 'column', 'synced_block', 'table'], type)].id
    take: *block_id
    limit: 6
    probability: 0.75
    decay: 0.92
  # Toggles, callouts, headings and list items have a text, by which the agent can pass them over.
  - after: API-get-block-children
    call: API-get-block-children
    each: >-
      result.results[?has_children && !contains(
      ['column_list', 'column', 'synced_block', 'table', 'child_page', 'child_database'], type)].id
    take: *block_id
    limit: 4
    probability: 0.4
    decay: 0.85
  - after: API-get-block-children
    call: API-get-block-children
    each: result.results[?has_children && type == 'child_page'].id
    take: *block_id
    limit: 2
    probability: 0.25
    decay: 0.75
  # Such a block shows only a title, and its id is the database's.
  - after: API-get-block-children
    call: API-retrieve-a-database
    each: &child_databases result.results[?type == 'child_database'].id
    take: *database_id
    limit: 2
    probability: 0.3
    decay: 0.7
  - after: API-get-block-children
    call: API-post-database-query
    each: *child_databases
    take: *database_id
    limit: 2
    probability: 0.22
    decay: 0.7

  - after: API-retrieve-a-page
    call: API-get-block-children
    each: result.object == 'page' && [arguments.page_id]
    take: *block_id
    probability: 0.5
  - after: API-retrieve-a-block
    call: API-get-block-children
    each: result.has_children && [arguments.block_id]
    take: *block_id
    probability: 0.5
  # Many queries have a filter, which no rule can guess.
  - after: API-retrieve-a-database
    call: API-post-database-query
    each: result.object == 'database' && [arguments.database_id]
    take: *database_id
    probability: 0.4
  - after: API-retrieve-a-database
    call: API-query-data-source
    each: &sources result.data_sources[].id
    take: *source_id
    limit: 2
    probability: 0.45
    decay: 0.6
  - {after: API-retrieve-a-database, call: API-retrieve-a-data-source, each: *sources, take: *source_id, limit: 1, probability: 0.4}
  - after: API-retrieve-a-data-source
    call: API-query-data-source
    each: result.object == 'data_source' && [arguments.data_source_id]
    take: *source_id
    probability: 0.4
  - {after: API-post-database-query, call: API-get-block-children, each: &rows "result.results[].id", take: *block_id, limit: 1, probability: 0.1}
  - {after: API-query-data-source, call: API-get-block-children, each: *rows, take: *block_id, limit: 1, probability: 0.1}
  - after: API-patch-block-children
    call: API-get-block-children
    each: result.object == 'list' && [arguments.block_id]
    take: *block_id
    probability: 0.2

  # The next page. An agent that asks for a short one wants a sample.
  - after: API-get-block-children
    call: API-get-block-children
    each: &cursor >-
      result.has_more && (!(arguments.page_size) || result.results[49]) && [result.next_cursor]
    take: {<<: &next {start_cursor: item, "page_size?": arguments.page_size}, block_id: arguments.block_id}
    probability: 0.6
  - after: API-post-database-query
    call: API-post-database-query
    each: *cursor
    take:
      <<: &next_rows
        <<: *next
        filter?: arguments.filter
        sorts?: arguments.sorts
        filter_properties?: arguments.filter_properties
      database_id: arguments.database_id
    probability: 0.6
  - after: API-query-data-source
    call: API-query-data-source
    each: *cursor
    take: {<<: *next_rows, data_source_id: arguments.data_source_id}
    probability: 0.6
fingerprints:
  API-get-self: [a76e0f0681c7, 6c1d1113c57a, 3ae77372556d]
  API-get-users: [049702774f64, 59dffdea6be6, 6bf2597ea791]
  API-post-search: ['887773804988', 4dc8fd5d39c5, 394a7ab29533]
  API-get-user: [fee464f74dfa, cd245e5c7099, 0f7317594cc7]
  API-retrieve-a-block: [b238da5b600b, f1f85ab6982c, d457306afff0]
  API-get-block-children: [9d94965dfcf9, 72144561e19d, 4bfe59466420]
  API-retrieve-a-comment: [34e33ecfa4ec, 6f34750c7c1a, d54d4a189dc3]
  API-retrieve-a-page: [44d21a6f4705, e81ec5a087be, 260f835fa377]
  API-retrieve-a-page-property: [63ea2dd63e7b, 87f1d9f0ae9c, 9220a89943a7]
  API-retrieve-page-markdown: [b36656ee5bc7]
  API-retrieve-a-database: [5a031667dfd5, 59fdf461a6ab, 82620233293e]
  API-post-database-query: [a5cf78652eda, e96a845927c0]
  API-retrieve-a-data-source: [d9fc8909050a]
  API-query-data-source: [37089e6c01b4]
  API-list-data-source-templates: [7a5d8c3ce8ab]
