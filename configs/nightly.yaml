# A folder that grows every day. A user's split depends on the id and the seed alone, so it never changes.
# Each night: tfrebuild run nightly.yaml --if-changed
input: data/events
split:
  fractions: {train: 0.9, test: 0.1}
  hash: user_id
output: rebuilt/nightly
