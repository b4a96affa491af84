# Scale, bucket and number the features by what train shows. Next month, without the label `sold`:
# tfrebuild run houses.yaml --set input=data/new.csv --set steps.0=null --set fitted=rebuilt/houses --set output.path=rebuilt/new
# Add `--set output.shuffle=false` to keep the rows in their order.
input: data/houses.csv
steps:
  - split: {fractions: {train: 0.8, test: 0.2}}
  - aggregate: {fit: train, features: {m: mean(area), s: std(area), usual: median(rooms), band: 'bucket(price, 10)'}}
  - aggregate: {per: town, fit: train, features: {town_rate: mean(sold)}}
  - derive: {area: (area - m) / s, rooms: rooms if rooms is not None else usual}
  - vocabulary: {style: {start: 1}}
  - columns: {drop: [m, s, usual]}
output: {path: rebuilt/houses, format: parquet}
