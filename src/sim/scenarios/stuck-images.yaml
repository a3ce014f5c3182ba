# Karpenter finds no image of the new minor, although SSM lists them.
faults:
  - stuck: {cause: images}
