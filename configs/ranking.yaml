# Search results, a row for each, as one record for each query.
input: data/ranking
steps:
  - group: {by: query_id, first: [query_text, domain_id, domain_name]}
output: {path: rebuilt/ranking, shuffle: false}
