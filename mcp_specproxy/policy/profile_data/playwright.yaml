server: Playwright
checked: "@playwright/mcp 0.0.86"
tools:
  # Nothing runs ahead, whatever its hint says. A snapshot renumbers the references that the next click
  # uses, a page changes by itself, and the other reads can save a file or open the browser.
  "*": never
