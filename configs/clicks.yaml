# Click logs as a training set. Whatever is learnt from the data is learnt from train alone.
input: data/clicks/*.csv  # id, user, ts, day, site, price, label
steps:
  - dedupe: {key: id, keep: {max: ts}}
  - aggregate: {per: user, features: {events: count(), nth: rank(ts)}}
  - filter: events >= 5 and nth < 20
  - split: {by: '"test" if timestamp(day) >= timestamp("2031-03-10") else "train"'}
  - aggregate: {fit: train, features: {m: mean(price), s: std(price)}}
  - derive: {z: (price - m) / s}
  - vocabulary: {site: {min_count: 5}}
  - resample: {key: label, weight: {values: {0: 0.1}, default: 1}, write_inverse: w}
columns: {drop: [events, nth, m, s]}
output: rebuilt/clicks
