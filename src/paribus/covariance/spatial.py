"""Conley's covariance, which includes every pair of observations within a great-circle distance."""

import math
from dataclasses import replace

import numpy as np

from paribus.covariance.covariance import Covariance
from paribus.covariance.sandwich import compute_robust_covariance, sum_scores_by_level
from paribus.covariance.score_model import ScoreModel
from paribus.covariance.specification import Conley, CovarianceSpecification
from paribus.design.sample.evaluation import as_numbers
from paribus.errors import DataError
from paribus.numerics.neighbors import sum_neighbor_products

EARTH_RADIUS_KM = 6371.0


def compute_conley_covariance(model: ScoreModel, specification: CovarianceSpecification, kind: Conley) -> Covariance:
    if len(set(specification.variables)) < 2:
        raise DataError(f"{kind.lat!r} cannot be both the latitude and the longitude.", "Name two columns.")
    locations = model.sample.get_cell_table(specification.variables).get_groups(specification.variables)[0]
    lat, lon = map(as_numbers, specification.variables, locations.get_level_values())
    for name, coordinate, degrees, limit in (kind.lat, "latitude", lat, 90), (kind.lon, "longitude", lon, 360):
        if abs(extreme := degrees[np.abs(degrees).argmax()]) > limit:
            raise DataError(
                f"{name!r} contains {extreme:g}, which is not a {coordinate}.",
                "Give degrees, and check that the latitude and the longitude are not swapped.",
            )
    lat, lon = np.radians(lat), np.radians(lon)
    points = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    # Chord length is monotonic in great-circle distance.
    chord = 2 * math.sin(min(kind.km / EARTH_RADIUS_KM, math.pi) / 2) + 1e-15
    scores, unit_leverage_gram = sum_scores_by_level(model, locations)
    factor = model.sample.n / model.df_resid
    matrix = sum_neighbor_products(points, scores, chord) * factor
    label = f"Conley within {kind.km:,g} km"
    hc1 = compute_robust_covariance(model, CovarianceSpecification("hc1")).orthonormal_matrix
    covariance = Covariance(specification, label, matrix, model.df_resid, model.dispersion, {}, unit_leverage_gram)
    return replace(covariance, small_sample_factor=factor, fallbacks=(hc1,))
