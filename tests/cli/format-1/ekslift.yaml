format: 1
cluster: {name: "demo", region: eu-west-1, account: "111122223333"}
from: "1.34"
to: "1.35"
timing: {poll: 100ms, steer: 3m, stall: 3m, update: 3m, settle: 30ms}
nodes:
  soak: 60ms
ticket: CHG-42
schedule: {time_zone: Europe/Berlin, freezes: [{from: 2020-11-24, to: 2020-11-30, reason: the sale}]}
