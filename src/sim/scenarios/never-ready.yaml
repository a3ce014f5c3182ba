# New nodes register, and stay NotReady.
faults:
  - new-image: {failure: not-ready}
