from .ct.patient import PatientPainter as PatientPainter
