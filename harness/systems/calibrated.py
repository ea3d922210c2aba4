"""Any system, with its thresholds and probabilities fitted on validation."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from harness.config.strict import Strict
from harness.core.items import Item
from harness.core.predictions import Prediction
from harness.core.systems import System
from harness.scoring.calibration import Calibration
from harness.support.errors import InputError
from harness.systems.wrapping import Wrapping, unfinished


class SavedCalibration(Strict):
    calibration: Calibration


class Calibrated(Wrapping):
    def __init__(self, inner: System, calibration: Calibration | None = None) -> None:
        super().__init__(inner)
        self._calibration, self._failure = calibration, InputError("The system is not calibrated yet.")
        self.decision = (calibration or inner).decision

    def fit(self, validation: Sequence[Item]) -> list[Prediction]:
        """Gives the uncalibrated predictions."""
        predictions = self.inner.fit(validation)
        try:
            if failed := sum(prediction.status == "error" for prediction in predictions):
                raise InputError(f"Calibration needs every validation item, and {failed} failed.")
            self._calibration = Calibration.fit(self.task, predictions)
        except InputError as error:
            self._failure = error
        self.decision = (self._calibration or self.inner).decision
        return predictions

    def predict(self, items: Sequence[Item]) -> list[Prediction]:
        return self.finished(self.inner.predict(items))

    def finished(self, predictions: list[Prediction]) -> list[Prediction]:
        if self._calibration is None:
            return unfinished(predictions, self._failure)
        return self._calibration.apply(self.task, predictions)

    def save(self, folder: Path) -> None:
        if self._calibration:
            self.save_around(folder, "calibrated", SavedCalibration(calibration=self._calibration))

    def findings(self) -> Mapping[str, object]:
        return {**self.inner.findings(), "calibration": self._calibration and asdict(self._calibration)}
