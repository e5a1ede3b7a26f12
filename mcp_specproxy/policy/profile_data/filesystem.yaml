server: secure-filesystem-server
checked: "@modelcontextprotocol/server-filesystem 2026.7.10 and 2026.8.31"
program: server-filesystem|filesystem[/\\]dist[/\\]index\.js
paths_from: roots
# Its calls take milliseconds, but so do its guesses.
min_duration: 0
tools:
  read_text_file: &read
    mode: full
    keys: &path {path: {path: {dots: textual}}}
    witness: {kind: file, argument: path, complete: true}
  read_file: *read
  read_media_file: *read
  # The result repeats each path as it was spelt, so there is no key rule.
  read_multiple_files: {mode: full, witness: {kind: file, argument: paths, complete: true}}
  list_directory: {mode: full, keys: *path, witness: {kind: listing, argument: path, complete: true}}
  list_directory_with_sizes: {mode: full, keys: *path, witness: {kind: folder, argument: path, complete: true}}
  directory_tree: &tree {mode: full, keys: *path, witness: {kind: tree_listing, argument: path, complete: true}}
  search_files: *tree
  get_file_info: {mode: full, keys: *path, witness: {kind: metadata, argument: path, complete: true}}
  # It changes with the client's roots, a moment after they are sent.
  list_allowed_directories: {mode: never, read_only: true}
  write_file: never
  edit_file: never
  create_directory: never
  move_file: never
rules:
  - after: list_allowed_directories
    call: list_directory
    each: matches(text, '(?m)^(/.*|[A-Z]:.*)$')
    take: {path: item}
    probability: 0.6
  - after: list_allowed_directories
    call: directory_tree
    each: matches(text, '(?m)^(/.*|[A-Z]:.*)$')
    take: {path: item}
    limit: 1
    probability: 0.15
  - after: list_directory
    call: read_text_file
    each: matches(text, '(?m)^\[FILE\] ([^.].*)$')
    take: &child {path: "join('/', [arguments.path, item])"}
    limit: 6
    probability: 0.45
    decay: 0.92
  - after: list_directory
    call: list_directory
    each: matches(text, '(?m)^\[DIR\] (?!node_modules$)([^._].*)$')
    take: *child
    limit: 4
    probability: 0.35
    decay: 0.9
  # Names are padded, and a file's size follows.
  - after: list_directory_with_sizes
    call: read_text_file
    each: matches(text, '(?m)^\[FILE\] ([^.].*?) +[\d.]+ [KMGT]?B$')
    take: *child
    probability: 0.25
    decay: 0.9
  - after: directory_tree
    call: read_text_file
    each: from_json(text)[?type == 'file' && !starts_with(to_string(name), '.')].name
    take: *child
    probability: 0.3
    decay: 0.9
  - after: search_files
    call: read_text_file
    each: matches(text, '(?m)^(/.*|[A-Z]:.*)$')
    take: {path: item}
    limit: 4
    probability: 0.55
    decay: 0.8
  - after: edit_file
    call: read_text_file
    take: {path: arguments.path}
    probability: 0.3
fingerprints:
  read_text_file: [58f655cee6cb]
  read_file: [49257c31794f]
  read_media_file: [ffe10e72d4ae]
  read_multiple_files: [fceb32eb783b]
  list_directory: [b9f097682504]
  list_directory_with_sizes: [48d1fd232a52]
  directory_tree: [6a83d9cc18a8]
  search_files: [b509fcdf74d7]
  get_file_info: [0e7b396fc146]
  list_allowed_directories: [a2e631a4ce0f]
  write_file: [a4f91c004bd9]
  edit_file: [2ffec46ea50d]
  create_directory: [6ea0c44f7bca]
  move_file: [baf91502f76b]
