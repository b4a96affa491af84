# A mixture of languages: as equal as it can be with at most four copies of any record.
input:
  sources:
    english: data/en
    german: data/de
    swahili: data/sw
dedupe: text
resample:
  key: _source
  balance: {unimax: 4}  # or {temperature: 3}
output: rebuilt/multilingual
