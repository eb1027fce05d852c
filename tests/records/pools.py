import numpy as np

from tfcap.records.tfrecords import Pool


def build_pool(images, unit_ids=None):
    """`images` holds a list of captions for each image, and a caption is a list of token ids."""
    captions = [caption for image in images for caption in image]
    image_indices = np.repeat(np.arange(len(images)), list(map(len, images)))
    lengths = np.array(list(map(len, captions)))
    pool = Pool(np.zeros((len(images), 1)), image_indices, lengths, np.concatenate(captions))
    return pool if unit_ids is None else pool._replace(unit_ids=np.array(unit_ids))
