server: github-mcp-server
checked: the tool snapshots in the source of github-mcp-server 0.6.0 to 1.10.1
domain: github
stateless: true
# The REST API's limit for a signed-in user. Searches have limits of their own.
rate_limit: {calls: 5000, per: 1h, group: api}
tools:
  get_me: &read {mode: full, ttl: 30s}
  get_file_contents: {<<: *read, keys: {ref: {absent: ""}, sha: {absent: ""}}}
  get_file_blame: *read
  get_repository_tree: *read
  get_tag: *read
  get_label: *read
  get_gist: *read
  get_latest_release: *read
  get_release_by_tag: *read
  get_teams: *read
  get_team_members: *read
  get_discussion: *read
  get_discussion_comments: *read
  list_discussions: *read
  list_discussion_categories: *read
  list_issues: *read
  list_issue_types: *read
  list_label: *read
  list_gists: *read
  projects_get: *read
  projects_list: *read
  # The schemas leave these defaults out.
  get_commit: &paged {<<: *read, keys: {page: {absent: 1}, perPage: {absent: 30}}}
  # Each item is converted by itself. Releases are not cut, since their labels depend on the whole page.
  list_commits: &listed {<<: *paged, page_size: {argument: perPage, default: 30}}
  list_branches: *listed
  list_tags: *listed
  list_releases: *paged
  search_code: {<<: *paged, rate_limit: {calls: 10}}
  search_repositories: &paged_search {<<: *paged, rate_limit: {calls: 30, group: search}}
  search_users: *paged_search
  search_issues: *paged_search
  search_pull_requests: *paged_search
  list_pull_requests: *paged
  issue_read: *paged
  # An agent asks for a check's status to learn that it has changed.
  pull_request_read:
    - {when: {method: [get_status, get_check_runs]}, mode: never, read_only: true}
    # GitHub works out `mergeable` in the background.
    - {when: {method: get}, ttl: 10s}
    - *paged
  actions_get: &status {mode: never, read_only: true}
  actions_list: *status
  get_job_logs: *status
  list_notifications: *status
  # Their results hold leaked secrets.
  get_secret_scanning_alert: *status
  list_secret_scanning_alerts: *status
  # Merged into pull_request_read in 0.18, and into issue_read in 0.20.
  get_pull_request: {<<: *read, ttl: 10s}
  get_pull_request_diff: *read
  get_pull_request_files: *paged
  get_pull_request_reviews: *read
  get_pull_request_comments: *read
  get_pull_request_review_comments: *read
  get_pull_request_status: *status
  get_issue: *read
  get_issue_comments: *paged
  list_sub_issues: *read
rules:
  # A folder's listing. Most of a small folder is read; of a large one, what describes the project.
  - after: get_file_contents
    call: get_file_contents
    each: result[?type == 'file'].path | !(@[4]) && @
    take: &entry
      <<: &repository {owner: arguments.owner, repo: arguments.repo}
      path: item
      ref?: arguments.ref
      sha?: arguments.sha
    limit: 4
    probability: 0.45
    decay: 0.85
  - after: get_file_contents
    call: get_file_contents
    each: >-
      result[?type == 'file'] | @[4] &&
      [?contains(['README.md', 'package.json', 'pyproject.toml', 'Cargo.toml', 'go.mod'], name)].path
    take: *entry
    limit: 2
    probability: 0.3
  - after: get_file_contents
    call: get_file_contents
    each: >-
      result[?type == 'file'] | @[4] &&
      [?!contains(['README.md', 'package.json', 'pyproject.toml', 'Cargo.toml', 'go.mod'], name)].path
    take: *entry
    limit: 2
    probability: 0.12
  # Before 0.25 a folder's path must end in a slash. Below the root, the agent's own spelling is followed.
  - after: get_file_contents
    call: get_file_contents
    each: ends_with(to_string(arguments.path || '/'), '/') && result[?type == 'dir' && path].path
    take: {<<: *entry, path: "join('', [to_string(item), '/'])"}
    limit: 2
    probability: 0.25
    decay: 0.8
  - after: get_file_contents
    call: get_file_contents
    each: >-
      (arguments.path == '/' || !ends_with(to_string(arguments.path), '/')) && result[?type == 'dir'].path
    take: *entry
    limit: 2
    probability: 0.2
    decay: 0.8
  # For a path that it cannot find, the server suggests up to three.
  - after: get_file_contents
    call: get_file_contents
    each: >-
      matches(text, '^(?:Path did not point|Resolved potential matches).*(?:matches|files): (\[.*\])')[].from_json(@)[]
    take: *entry
    limit: 2
    probability: 0.55
    decay: 0.4

  # A hit's `repository` is an object, or in later releases its full name.
  - after: search_code
    call: get_file_contents
    each: result.items
    take:
      owner: matches(to_string(item.repository.full_name || item.repository), '^([\w.-]+)/')[0]
      repo: matches(to_string(item.repository.full_name || item.repository), '/([\w.-]+)$')[0]
      path: item.path
    probability: 0.4
    decay: 0.65
  - after: search_repositories
    call: get_file_contents
    each: result.items[].full_name
    take:
      owner: matches(to_string(item), '^([\w.-]+)/')[0]
      repo: matches(to_string(item), '/([\w.-]+)$')[0]
    arguments: {path: /}
    limit: 1
    probability: 0.2
  - after: list_commits
    call: get_commit
    each: result[].sha
    take: {<<: *repository, sha: item}
    probability: 0.25
    decay: 0.7

  # Issues. Lists and searches hold each body already, but no comment. Each rule is followed by its twin
  # for the releases before the tools were merged.
  - &issue_found
    after: search_issues
    call: issue_read
    each: result.items
    take: &found_issue
      <<: &found_in
        owner: matches(to_string(item.repository_url), '/repos/([^/]+)/')[0]
        repo: matches(to_string(item.repository_url), '/repos/[^/]+/([^/]+)$')[0]
      issue_number: item.number
    arguments: {method: get}
    limit: 2
    probability: 0.3
    decay: 0.6
  - {<<: *issue_found, call: get_issue, arguments: {}}
  - &comments_found
    after: search_issues
    call: issue_read
    each: result.items[?comments && comments != `0`]
    take: *found_issue
    arguments: {method: get_comments}
    limit: 2
    probability: 0.25
    decay: 0.6
  - {<<: *comments_found, call: get_issue_comments, arguments: {}}
  - &issue_listed
    after: list_issues
    call: issue_read
    each: (result.issues || result)[].number
    take: &issue {<<: *repository, issue_number: item}
    arguments: {method: get}
    limit: 2
    probability: 0.2
    decay: 0.7
  - {<<: *issue_listed, call: get_issue, arguments: {}}
  - &comments_listed
    after: list_issues
    call: issue_read
    each: (result.issues || result)[?comments && comments != `0`].number
    take: *issue
    arguments: {method: get_comments}
    limit: 2
    probability: 0.15
    decay: 0.7
  - {<<: *comments_listed, call: get_issue_comments, arguments: {}}
  - &comments
    after: issue_read
    call: issue_read
    each: result.comments && result.comments != `0` && [result.number]
    take: *issue
    arguments: {method: get_comments}
    probability: 0.6
  - {<<: *comments, after: get_issue, call: get_issue_comments, arguments: {}}
  - after: issue_read
    call: issue_read
    each: result.sub_issues_summary.total && result.sub_issues_summary.total != `0` && [result.number]
    take: *issue
    arguments: {method: get_sub_issues}
    probability: 0.35

  # Pull requests. Only the result of `get` has a `number`, and it holds none of the changes.
  - &pull_found
    after: search_pull_requests
    call: pull_request_read
    each: result.items
    take: {<<: *found_in, pullNumber: item.number}
    arguments: {method: get}
    limit: 2
    probability: 0.35
    decay: 0.6
  - {<<: *pull_found, call: get_pull_request, arguments: {}}
  - &pull_listed
    after: list_pull_requests
    call: pull_request_read
    each: result[].number
    take: &pull {<<: *repository, pullNumber: item}
    arguments: {method: get}
    limit: 2
    probability: 0.3
    decay: 0.65
  - {<<: *pull_listed, call: get_pull_request, arguments: {}}
  - &files_listed {<<: *pull_listed, arguments: {method: get_files}, limit: 1, probability: 0.2}
  - {<<: *files_listed, call: get_pull_request_files, arguments: {}}
  - &files
    after: pull_request_read
    call: pull_request_read
    each: "[result.number]"
    take: *pull
    arguments: {method: get_files}
    probability: 0.5
  - {<<: *files, after: get_pull_request, call: get_pull_request_files, arguments: {}}
  - &diff {<<: *files, arguments: {method: get_diff}, probability: 0.3}
  - {<<: *diff, after: get_pull_request, call: get_pull_request_diff, arguments: {}}
  - &reviews {<<: *files, arguments: {method: get_reviews}, probability: 0.15}
  - {<<: *reviews, after: get_pull_request, call: get_pull_request_reviews, arguments: {}}
  - {<<: *comments, after: pull_request_read, call: pull_request_read, take: *pull, probability: 0.3}
  - {<<: *comments, after: get_pull_request, call: get_issue_comments, arguments: {}, probability: 0.2}

  # The next page. An agent that asks for a short one wants only the newest.
  - after: list_issues
    call: list_issues
    each: result.pageInfo.hasNextPage && result.issues[29] && [result.pageInfo.endCursor]
    take:
      <<: *repository
      after: item
      perPage?: arguments.perPage
      state?: arguments.state
      labels?: arguments.labels
      orderBy?: arguments.orderBy
      direction?: arguments.direction
      since?: arguments.since
      fields?: arguments.fields
      field_filters?: arguments.field_filters
    probability: 0.35
  # A plain list does not say that there is more, but it is full.
  - after: list_branches
    call: list_branches
    each: &next_page >-
      result[29] && length(result) == (arguments.perPage || `30`) && [sum([to_number(arguments.page) || `1`, `1`])]
    take: &page {<<: *repository, page: item, "perPage?": arguments.perPage}
    probability: 0.35
  - after: list_commits
    call: list_commits
    each: *next_page
    take:
      <<: *page
      sha?: arguments.sha
      author?: arguments.author
      path?: arguments.path
      since?: arguments.since
      until?: arguments.until
      fields?: arguments.fields
    probability: 0.2
fingerprints:
  get_me: [e81caadcfaa7, a80ed1224b92, 1bc9df95a09a, f34fb93a07cb]
  get_file_contents: [8c8608aff4e7, 676c7ae8f575, dbe948ad0b1d, ffd167b7b835]
  get_file_blame: [c9dd7255e7b9, 903368a0a121]
  get_repository_tree: [75b9765fb7ab, 6c4b82189168]
  get_tag: [08a41f4b2867, a6405ba674bd]
  get_label: [36d78d74464f, 0841ec8aa1e0]
  get_gist: [4c12d4bb507f, 2b64231a7b19]
  get_latest_release: [73d19f1b9395, 0980e5736aa0]
  get_release_by_tag: [f4d83b7d4f44, 69ed1868457c]
  get_teams: [2d22af75dea3, 1cdb514c8fe2]
  get_team_members: [3ed0a4b06908, 72481a470c24]
  get_discussion: [62f78d95f158, 60b2ded07101]
  get_discussion_comments: [59b6acbc087b, 61ae9da21dcb, 21ed283e0cea]
  list_discussions: [d706a4845ffd, a9fe78661e02]
  list_discussion_categories: [a4367b75ae4f, 895060cbdb4a]
  list_issues:
    [bee18f7a0eae, b117e20b5a29, c397fa93ad07, 98a666e38d30, a2d8115a9ae8, b958dde2de2a, c27f01ffc30a]
  list_issue_types: [b1c1a4ed6d4a, 758e3ffd69db, da5b3dbdc49c]
  list_label: [ce9a63760a61, ea988773f187, 28cc2dcd7dbb, 00076601d4e7]
  list_gists: [7e45051792f0, d3e41b67c887]
  projects_get: [7c10557e21df, 927373fc8372, edf03d9792e8, d433aa55d0d0, 47e02995230f]
  projects_list: [809329eecc52, f66a82ef88ef, 76ccbe56050c, bfcc0f9b25b5, 37a13dfa6231]
  get_commit: [61a7992318e5, 5bf345fcb0fa, 429f9512b483, c0d0eb6657cc]
  list_commits: [817a77be5e20, b200a2c805c0, e4e9e7c6abe4, 961a00221a3a, 32886deba54c]
  list_branches: [9cc028c9233d, b15eee1dcadb]
  list_tags: [5fdb4eb6f885, 4e840cbf9efe]
  list_releases: [41a596eae36d, 1b46a5ce412a, 5d28aee97acc]
  search_code: [c3846ab76bed, efc6365080c2, b2fa81eb3c6e, 1910e0c7fb44, 665eb3fa0554]
  search_repositories: [42dfcf2d356f, 87fdbb4ccb5f, d810e7169d8e, 7f9c599b2468, 5c05a1871651]
  search_users: [59402eddfb1a, 3c8a168c0817, 81d6ce486bc1]
  search_issues: [697ad2521034, 48cdfae14e1e, c02310632793, 44892a1b44d0]
  search_pull_requests: [6f85c0992078, 351a53b7a6d9, 7fb92c75898f]
  list_pull_requests: [47cbc6d0c6c5, 800f26495298, 045b13edede9, f4f1edc411b9]
  issue_read: [79d75d091a7a, af28a54d52f4, '738522622998']
  pull_request_read:
    [b770968021ca, 2c9bae01814e, 919bdc14fe32, 29ccbeabee61, 4bb5d687dba2, 00fa34041331, 541c16a7172a]
  actions_get: [83386b26dd09, 5736c47b536c]
  actions_list: [ca6cc7027227, 7f6e0b708fe3]
  get_job_logs: [e62ddedbf691]
  list_notifications: [65d7aa952ade, f14cd5ad079e]
  get_secret_scanning_alert: [da37ba569f9f, 5916512b43ae]
  list_secret_scanning_alerts: [f21a25c82e38, 9dc3210fd22a, 75dc496a98c2]
  get_pull_request: [91b1f4d2b440]
  get_pull_request_diff: [a81db8ad8514]
  get_pull_request_files: [adf753fd21b6]
  get_pull_request_reviews: [bbe5de90748e]
  get_pull_request_comments: [c6cd7ef2d54a]
  get_pull_request_review_comments: [f1af344d975c]
  get_pull_request_status: [353f3869bcef]
  get_issue: [5eedf86fb4ab]
  get_issue_comments: [c7544b0c3689, 651307a7b66c]
  list_sub_issues: [660514835f47]
