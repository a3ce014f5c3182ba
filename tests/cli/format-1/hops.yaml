format: 1
cluster: {name: "hops", region: eu-west-1, account: "111122223333"}
from: "1.33"
to: "1.35"
timing: {poll: 100ms, steer: 3m, stall: 3m, update: 3m, settle: 30ms}
nodes:
  hold_images: true
  soak: 60ms
bake: 1s
