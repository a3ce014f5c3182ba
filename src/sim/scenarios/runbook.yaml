# The runbook's example. Every key that a scenario leaves out has this scenario's value.
cluster: {version: "1.34"}
target: "1.35"
