server: github-mcp-server
checked: the tool snapshots in the source of github-mcp-server 1.0.0 to 1.10.1
domain: github
stateless: true
# The REST API's limit for a signed-in user. Searches have limits of their own.
rate_limit: {calls: 5000, per: 1h, group: api}
tools:
  get_me: &read {mode: full, ttl: 30s}
  get_file_contents: *read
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
  search_repositories: &paged_search {<<: *paged, rate_limit: &searches {calls: 30, group: search}}
  search_users: *paged_search
  search_issues: &search {<<: *read, rate_limit: *searches}
  search_pull_requests: *search
  list_pull_requests: *read
  issue_read: *read
  # An agent asks for a check's status to learn that it has changed.
  pull_request_read:
    - {when: {method: [get_status, get_check_runs]}, mode: never, read_only: true}
    # GitHub works out `mergeable` in the background.
    - {when: {method: get}, ttl: 10s}
    - *read
  actions_get: &status {mode: never, read_only: true}
  actions_list: *status
  get_job_logs: *status
  list_notifications: *status
  # Their results hold leaked secrets.
  get_secret_scanning_alert: *status
  list_secret_scanning_alerts: *status
rules:
  - after: issue_read
    call: issue_read
    each: arguments.method == 'get' && ['get_comments']
    take: {owner: arguments.owner, repo: arguments.repo, issue_number: arguments.issue_number, method: item}
    probability: 0.4
  - after: pull_request_read
    call: pull_request_read
    each: arguments.method == 'get' && ['get_diff', 'get_files']
    take: {owner: arguments.owner, repo: arguments.repo, pullNumber: arguments.pullNumber, method: item}
    probability: 0.35
fingerprints:
  get_me: [f34fb93a07cb, a80ed1224b92]
  get_file_contents: [676c7ae8f575, ffd167b7b835, dbe948ad0b1d]
  get_file_blame: [903368a0a121, c9dd7255e7b9]
  get_repository_tree: [6c4b82189168, 75b9765fb7ab]
  get_tag: [08a41f4b2867, a6405ba674bd]
  get_label: [36d78d74464f, 0841ec8aa1e0]
  get_gist: [2b64231a7b19, 4c12d4bb507f]
  get_latest_release: [0980e5736aa0, 73d19f1b9395]
  get_release_by_tag: [69ed1868457c, f4d83b7d4f44]
  get_teams: [1cdb514c8fe2, 2d22af75dea3]
  get_team_members: [3ed0a4b06908, 72481a470c24]
  get_discussion: [60b2ded07101, 62f78d95f158]
  get_discussion_comments: [61ae9da21dcb, 21ed283e0cea, 59b6acbc087b]
  list_discussions: [d706a4845ffd, a9fe78661e02]
  list_discussion_categories: [895060cbdb4a, a4367b75ae4f]
  list_issues: [b958dde2de2a, c27f01ffc30a, 98a666e38d30, a2d8115a9ae8, c397fa93ad07]
  list_issue_types: [758e3ffd69db, da5b3dbdc49c, b1c1a4ed6d4a]
  list_label: [00076601d4e7, 28cc2dcd7dbb, ea988773f187]
  list_gists: [7e45051792f0, d3e41b67c887]
  projects_get: [47e02995230f, edf03d9792e8, d433aa55d0d0]
  projects_list: [37a13dfa6231, bfcc0f9b25b5, 76ccbe56050c]
  get_commit: [429f9512b483, 5bf345fcb0fa, c0d0eb6657cc]
  list_commits: [961a00221a3a, e4e9e7c6abe4, 32886deba54c]
  list_branches: [9cc028c9233d, b15eee1dcadb]
  list_tags: [5fdb4eb6f885, 4e840cbf9efe]
  list_releases: [5d28aee97acc, 41a596eae36d, 1b46a5ce412a]
  search_code: [665eb3fa0554, 1910e0c7fb44, b2fa81eb3c6e]
  search_repositories: [5c05a1871651, 7f9c599b2468]
  search_users: [81d6ce486bc1, 3c8a168c0817]
  search_issues: [48cdfae14e1e, 44892a1b44d0, 697ad2521034, c02310632793]
  search_pull_requests: [6f85c0992078, 351a53b7a6d9, 7fb92c75898f]
  list_pull_requests: [800f26495298, 045b13edede9, f4f1edc411b9]
  issue_read: [79d75d091a7a, af28a54d52f4, '738522622998']
  pull_request_read: [29ccbeabee61, 541c16a7172a, 4bb5d687dba2, 00fa34041331]
  actions_get: [5736c47b536c, 83386b26dd09]
  actions_list: [ca6cc7027227, 7f6e0b708fe3]
  get_job_logs: [e62ddedbf691]
  list_notifications: [f14cd5ad079e, 65d7aa952ade]
  get_secret_scanning_alert: [da37ba569f9f, 5916512b43ae]
  list_secret_scanning_alerts: [9dc3210fd22a, 75dc496a98c2, f21a25c82e38]
