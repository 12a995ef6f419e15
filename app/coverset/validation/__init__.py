"""Measuring a frozen calibration on new patients, against criteria that were fixed beforehand."""
