# Detection: cars, buses and trucks become one class, people stay, and every other box goes.
input: data/street
derive:
  image/object/class/label:
    of: image/object/class/text
    values: {car: 1, bus: 1, truck: 1, person: 2}
    default: 0
prune:
  features: image/object/*
  keep: "`image/object/class/label` > 0"
resample:
  key: image/object/class/label
  balance: {repeat_factor: 0.5}
columns: {drop: [image/object/class/text]}
output: rebuilt/vehicles
