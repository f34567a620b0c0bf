package bazaar

var Header = Outcome.header

const AdmissionLock = admissionLock
