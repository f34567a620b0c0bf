package postgres

// Twin returns a witness with this one's identity that has yet to report, so that its first report is an old one of this witness's.
func (w *Witness) Twin() *Witness {
	twin := NewWitness(w.pool)
	twin.id = w.id
	return twin
}
