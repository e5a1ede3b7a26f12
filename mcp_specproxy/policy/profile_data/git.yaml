server: mcp-git
checked: mcp-server-git 2026.10.10 and 2026.10.19
program: mcp.server.git
stateless: true
# One lock is held around every call, and showing a large commit takes seconds.
blocking: true
min_duration: 0
tools:
  git_status: &work_tree
    mode: full
    keys: &path {repo_path: path}
    witness: {kind: git, argument: repo_path, complete: true}
  git_diff_unstaged: &diff {<<: *work_tree, witness: {kind: git_diff, argument: repo_path, complete: true}}
  git_diff_staged: *work_tree
  # `HEAD@{1 hour ago}` and `2 weeks ago` move with the clock, which no witness sees.
  git_diff:
    - &by_the_clock {when: {target: {glob: "*@{*"}}, mode: never, read_only: true}
    - *diff
  git_show:
    - {<<: *by_the_clock, when: {revision: {glob: "*@{*"}}}
    - *work_tree
  git_log:
    - {<<: *by_the_clock, when: {start_timestamp: {glob: "?*"}}}
    - {<<: *by_the_clock, when: {end_timestamp: {glob: "?*"}}}
    - &history {mode: full, keys: *path, witness: {kind: git_history, argument: repo_path, complete: true}}
  git_branch:
    - {<<: *by_the_clock, when: {contains: {glob: "*@{*"}}}
    - {<<: *by_the_clock, when: {not_contains: {glob: "*@{*"}}}
    - {when: {contains: {glob: "?*"}}, <<: *work_tree}
    - {when: {not_contains: {glob: "?*"}}, <<: *work_tree}
    - *history
  git_add: never
  git_commit: never
  git_reset: never
  git_checkout: never
  git_create_branch: never
rules:
  - after: git_status
    call: git_diff_unstaged
    each: matches(text, 'Changes not staged')
    take: &repository {repo_path: arguments.repo_path}
    probability: 0.7
  - after: git_status
    call: git_diff_staged
    each: matches(text, 'Changes to be committed')
    take: *repository
    probability: 0.6
  - {after: git_status, call: git_log, take: *repository, probability: 0.4}
  - after: git_log
    call: git_show
    each: "matches(text, '(?m)^Commit: \\W?(\\w+)')"
    take: {<<: *repository, revision: item}
    probability: 0.5
    decay: 0.65
  - {after: git_log, call: git_status, take: *repository, probability: 0.25}
  - {after: git_add, call: git_status, take: *repository, probability: 0.4}
  - {after: git_add, call: git_diff_staged, take: *repository, probability: 0.3}
  - {after: git_commit, call: git_status, take: *repository, probability: 0.4}
  - {after: git_commit, call: git_log, take: *repository, probability: 0.3}
  - {after: git_reset, call: git_status, take: *repository, probability: 0.4}
  - {after: git_checkout, call: git_log, take: *repository, probability: 0.2}
  - {after: git_checkout, call: git_status, take: *repository, probability: 0.4}
fingerprints:
  git_status: [4b35be83922d]
  git_diff_unstaged: [c0018c4829cc]
  git_diff_staged: [dccb7d4eeb45]
  git_diff: [becc3e0656f1]
  git_show: [f1e65d21da29]
  git_log: [a49ae49b2f85]
  git_branch: [c51c3547a458]
  git_add: [3947c576d84d]
  git_commit: [cbb846b0cb0c]
  git_reset: [02d1f35f6752]
  git_checkout: [087402f25f10]
  git_create_branch: [356242327f15]
