server: mcp-time
checked: mcp-server-time 2026.10.19
domain: time
stateless: true
tools:
  # Both read the clock: a conversion is for today's date.
  get_current_time: {mode: never, read_only: true}
  convert_time: {mode: never, read_only: true}
fingerprints:
  get_current_time: [f4f3d419cf34]
  convert_time: [bf0b501a99ea]
