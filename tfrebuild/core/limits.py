"""What tfrebuild refuses to go past. docs/guarantees.md lists these for users."""

RECORD_BYTES = 2**31 - 1  # protobuf's limit; also in native/frames.h
DISTINCT_KEYS = 10_000_000  # that one worker balances, stratifies or groups by
EXCLUDED_TEXT_BYTES = 256 << 20  # of the other dataset, for `exclude` with `ngram`
COPIES = 10_000_000  # of one record
SPLITS = 1_000
SHARDS = 99_999  # per split: five digits in a name
CLASS_NAMES = 1_000_000  # the ids in a label map
EXPRESSION_LENGTH = 100_000
EXPRESSION_DEPTH = 100
YAML_BYTES = 16 << 20
YAML_DEPTH = 32
YAML_VALUES = 1_000_000  # with aliases expanded
IMAGE_PIXELS = 89_000_000  # of one image that is edited; just below where Pillow warns
ROW_BYTES = 64 << 20  # of a CSV row, a JSON line or an item of a JSON array
MEMBER_BYTES = 1 << 30  # of a sample in a tar, or of a file that becomes a feature
COLUMNS = 50_000  # of a CSV file, or fields in JSON
JSON_DEPTH = 32
EXTENSIONS = 1_000  # of the members of tars
