# New instances launch, and never become nodes.
faults:
  - new-image: {failure: never-joins}
