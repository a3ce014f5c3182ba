# The class selects its image by id, so nothing drifts until someone edits it.
classes:
  - {name: al2023, pinned: true}
