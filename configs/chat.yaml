# Chats with tool calls, as packed token ids whose labels hide all but the assistant's turns.
input: data/chats.jsonl  # `python chat_data.py data/chats.jsonl` makes some up
steps:
  - dedupe: messages
  - chat:
      messages: messages
      tools: tools
      with: HuggingFaceTB/SmolLM2-135M-Instruct
      template: chat_tools.jinja  # this model's own has no place for tool calls
  - split: {fractions: {train: 0.98, test: 0.02}}
  - columns: {keep: [input_ids, labels]}
  - pack: {feature: [input_ids, labels], length: 2048, whole: true}
output: {path: rebuilt/chat, format: parquet}
