"""Prints the features in which TensorFlow Data Validation finds an anomaly. It runs in an environment of its own.

usage: tfdv_judge.py FOLDER...   each with `data` and `schema.pbtxt`
"""

import json
import sys

import tensorflow as tf
import tensorflow_data_validation as tfdv
from tensorflow_data_validation.statistics import stats_impl
from tfx_bsl.coders import example_coder


def anomalies(folder):
    payloads = list(tf.data.TFRecordDataset(f"{folder}/data").as_numpy_iterator())
    statistics = stats_impl.generate_statistics_in_memory(
        example_coder.ExamplesToRecordBatchDecoder().DecodeBatch(payloads)
    )
    return sorted(tfdv.validate_statistics(statistics, tfdv.load_schema_text(f"{folder}/schema.pbtxt")).anomaly_info)


print(json.dumps({folder: anomalies(folder) for folder in sys.argv[1:]}))
