# Each user's items in order. The last is held out for test, and train predicts the one before.
input: data/views.csv
steps:
  - aggregate: {per: user, features: {from_end: rank(-ts), views: count()}}
  - filter: views >= 3
  - derive: {tasks: '["train", "test"]'}
  - explode: tasks
  - filter: tasks == "test" or from_end > 0
  - split: {by: tasks}
  - vocabulary: {item: {start: 1}}
  - columns: {keep: [user, item, from_end]}
  - group: {by: user, order: -from_end}
  - derive: {history: 'item[:-1]', target: 'item[-1]'}
  - columns: {keep: [user, history, target]}
output: {path: rebuilt/next_item, format: parquet}
