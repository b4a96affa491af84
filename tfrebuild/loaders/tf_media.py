"""`load(decode=True)`. It calls the decoders of the other loaders, since TensorFlow's own lose a palette's classes."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrebuild.core.errors import DataError
from tfrebuild.loaders.filling import Fill, given_for, no_media, number_for
from tfrebuild.loaders.media import MediaDecoder
from tfrebuild.native.arrays import Array


def decoded(decoder: MediaDecoder, encoded: Any, fill: Fill, pad: Fill) -> tuple[Any, Any]:
    """A padded Tensor with the axes of `encoded` and then those of a value, and each value's own shape."""
    name = decoder.name
    padding = number_for(name, given_for(name, pad) or 0, decoder.dtype, False, "pad")
    given = given_for(name, fill)
    stand_in = None if given is None else number_for(name, given, decoder.dtype, False)
    least = [size or 0 for size in decoder.sizes]
    is_ragged = isinstance(encoded, tf.RaggedTensor)

    def decode(values: Any) -> tuple[Array, Array]:
        values = np.asarray(values, object)
        found = {at: decoder(value) for at, value in np.ndenumerate(values) if value}
        shapes = np.zeros((*values.shape, len(least)), np.int64)
        for at, array in found.items():
            shapes[at] = array.shape
        largest = np.max([least, *(array.shape for array in found.values())], axis=0)
        padded = np.full((*values.shape, *largest), padding, decoder.dtype)
        for at, array in found.items():
            padded[(*at, *map(slice, array.shape))] = array
        if len(found) < values.size and not is_ragged:
            if stand_in is None:
                raise DataError(no_media(name))
            padded[values == b""] = stand_in
        return padded, shapes

    dense = encoded.to_tensor() if is_ragged else encoded
    padded, shapes = tf.numpy_function(decode, [dense], [tf.as_dtype(decoder.dtype), tf.int64], stateful=False)
    return tf.ensure_shape(padded, [*dense.shape, *decoder.sizes]), tf.ensure_shape(shapes, [*dense.shape, len(least)])


def as_ragged(decoder: MediaDecoder, encoded: Any, padded: Any, shapes: Any) -> Any:
    """What `decoded` gave, without its padding."""
    if not isinstance(encoded, tf.RaggedTensor) and encoded.shape.rank > 1:
        encoded = tf.RaggedTensor.from_tensor(encoded)
    if isinstance(encoded, tf.RaggedTensor):
        places = tf.where(tf.ones_like(encoded, tf.bool).to_tensor())
        flat = as_ragged(decoder, encoded.flat_values, tf.gather_nd(padded, places), tf.gather_nd(shapes, places))
        return encoded.with_flat_values(flat)
    return tf.RaggedTensor.from_tensor(padded, lengths=[shapes[:, 0], tf.repeat(shapes[:, 1], shapes[:, 0])])
