"""Options of Flink and Spark that only their job servers define, so that the command line knows them."""

from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions


class TfrebuildEngineOptions(PipelineOptions):
    @classmethod
    def _add_argparse_args(cls, parser: Any) -> None:
        parser.add_argument("--number_of_execution_retries", type=int, help="Flink: how often a job may restart.")
        parser.add_argument("--execution_retry_delay", type=int, help="Flink: milliseconds before a restart.")
        parser.add_argument("--execution_mode_for_batch", choices=["PIPELINED", "BATCH_FORCED"], help="Flink.")
        parser.add_argument("--use_data_stream_for_batch", action="store_true", help="Flink 1: use the DataStream API.")
        parser.add_argument("--flink_conf_dir", help="Flink: the folder of its configuration.")
        parser.add_argument("--storage_level", help="Spark: where it keeps what two steps read.")
