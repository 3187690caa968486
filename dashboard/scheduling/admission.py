from dashboard.scheduling.fit import Admission

__all__ = ["Admission"]
