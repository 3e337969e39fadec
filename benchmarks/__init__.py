"""Each benchmark times sweeper beside stock tools, in one run. docs/performance.md has the figures."""
