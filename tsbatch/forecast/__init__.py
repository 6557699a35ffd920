"""Forecasts what a whole run will cost, from its pilot. docs/cost.md gives the method."""

from tsbatch.forecast.estimate import Estimate
from tsbatch.forecast.run import Cost, Forecast, ModelForecast, forecast

__all__ = ["Cost", "Estimate", "Forecast", "ModelForecast", "forecast"]
