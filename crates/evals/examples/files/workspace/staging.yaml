cache:
  region: lisbon
database:
  region: oslo
