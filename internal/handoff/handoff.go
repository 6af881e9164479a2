// Package handoff lets the public packages share internal values without exporting them.
// A public type embeds a Sealed under an unexported name, and only Open returns its value.
package handoff

// Sealed holds a value that outside programs can neither see nor replace.
type Sealed[T any] struct{ value T }

// Seal wraps a value.
func Seal[T any](value T) Sealed[T] { return Sealed[T]{value} }

func (s Sealed[T]) open() T { return s.value }

// Open returns the value of a Sealed, or of a type that embeds one.
func Open[T any](holder interface{ open() T }) T { return holder.open() }

func (s *Sealed[T]) replace(value T) { s.value = value }

// Replace sets the value of a type that embeds a Sealed.
func Replace[T any](holder interface{ replace(T) }, value T) { holder.replace(value) }
