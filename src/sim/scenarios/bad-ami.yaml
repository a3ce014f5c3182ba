# New nodes join, but the pods moved there crash.
faults:
  - new-image: {failure: pods-crash}
